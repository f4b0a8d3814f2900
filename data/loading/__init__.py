"""From a data set to a step's batches: order, augmentation and reading ahead."""
