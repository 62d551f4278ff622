// Compiles the reader of the n-gram table.
#include "moraine/memory/impl/table_reader.ipp"
