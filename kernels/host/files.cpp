// Compiles the system calls and the GGUF reader and writer once.
#include "moraine/gguf/impl/direct_reader.ipp"
#include "moraine/gguf/impl/metadata.ipp"
#include "moraine/gguf/impl/model.ipp"
#include "moraine/gguf/impl/writer.ipp"
#include "moraine/os/impl/file.ipp"
#include "moraine/os/impl/memory.ipp"
#include "moraine/os/impl/read_queue.ipp"
#include "moraine/os/impl/topology.ipp"
