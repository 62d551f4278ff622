// Compiles the system calls.
#include "moraine/os/impl/system.ipp"
