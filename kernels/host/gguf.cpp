// Compiles the GGUF reader and writer.
#include "moraine/gguf/impl/direct_reader.ipp"
#include "moraine/gguf/impl/metadata.ipp"
#include "moraine/gguf/impl/model.ipp"
#include "moraine/gguf/impl/writer.ipp"
