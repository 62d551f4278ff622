#pragma once

#include "moraine/os/impl/file.ipp"
#include "moraine/os/impl/read_queue.ipp"

#ifdef _WIN32
#include "moraine/os/windows/graphics.ipp"
#include "moraine/os/windows/library_mends.ipp"
#include "moraine/os/windows/memory.ipp"
#include "moraine/os/windows/process.ipp"
#include "moraine/os/windows/replacement.ipp"
#include "moraine/os/windows/signals.ipp"
#include "moraine/os/windows/terminal.ipp"
#include "moraine/os/windows/topology.ipp"
#else
#include "moraine/os/linux/graphics.ipp"
#include "moraine/os/linux/memory.ipp"
#include "moraine/os/linux/process.ipp"
#include "moraine/os/linux/signals.ipp"
#include "moraine/os/linux/terminal.ipp"
#include "moraine/os/linux/topology.ipp"
#endif
