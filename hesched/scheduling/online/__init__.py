"""Online policies: schedulers that decide while the tasks run."""
