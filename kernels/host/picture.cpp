// Compiles the decoding and resizing of pictures.
#include "moraine/picture/impl/picture.ipp"
#include "moraine/picture/impl/picture_layout.ipp"
#include "moraine/picture/impl/resize.ipp"
