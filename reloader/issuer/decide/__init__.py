"""What each object should hold next. Pure."""
