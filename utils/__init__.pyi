from .files import atomic_write as atomic_write
