// Compiles the system calls that concern the whole process.
#include "moraine/os/impl/process.ipp"
#include "moraine/os/impl/terminal.ipp"
