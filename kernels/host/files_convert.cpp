// Compiles the checkpoint converter once.
#include "moraine/convert/impl/convert.ipp"
