// Compiles the search for a picture encoder, and the reading of its file.
#include "moraine/vision/impl/encoder.ipp"
#include "moraine/vision/impl/encoder_file.ipp"
