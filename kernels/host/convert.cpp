// Compiles the checkpoint converter.
#include "moraine/convert/impl/convert.ipp"
