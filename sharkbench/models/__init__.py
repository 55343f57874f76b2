"""From a source and a task to a Workload."""
