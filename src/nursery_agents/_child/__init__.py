"""One child's state, and the caller's handle on that child."""
