"""Heavy work happens in other processes, so that a crash, a hang or a lack of memory becomes a Result."""
