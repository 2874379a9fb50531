"""Facts become conclusions. Nothing here touches a process or a file."""
