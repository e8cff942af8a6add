// Windows lacks this header. What the tests use of it is in posix.h.
