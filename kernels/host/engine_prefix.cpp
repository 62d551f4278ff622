// Compiles the identity of saved prefixes.
#include "moraine/engine/prefix/impl/model_identity.ipp"
