"""What `aio` and `sync` share: a thread that runs trio, and the ways into and out of that thread.

Every object of the library lives on that thread, which is called the engine. A front's object only
forwards to the engine. Signals never reach the engine, so no Ctrl-C can break off a teardown, and
children go on while the caller's thread is busy.
"""
