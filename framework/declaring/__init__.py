"""Models as typed classes, and the compiler that turns them into tables."""
