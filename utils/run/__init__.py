"""What a training run needs around it: its folder, saving, signals, processes and the schedule."""
