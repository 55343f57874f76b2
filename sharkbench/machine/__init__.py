"""What this machine has: its CPU, its GPUs, its limits and its installed packages."""
