// Compiles the system calls.
#include "moraine/os/linux/file.ipp"
#include "moraine/os/linux/graphics.ipp"
#include "moraine/os/linux/memory.ipp"
#include "moraine/os/linux/process.ipp"
#include "moraine/os/linux/read_queue.ipp"
#include "moraine/os/linux/signals.ipp"
#include "moraine/os/linux/terminal.ipp"
#include "moraine/os/linux/topology.ipp"
