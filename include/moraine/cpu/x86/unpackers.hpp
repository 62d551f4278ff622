// Every format's own unpacker. A product that saw only some would give the others the slow one.
#pragma once

#include "moraine/cpu/x86/codebook_unpackers.hpp"
#include "moraine/cpu/x86/iq1_unpackers.hpp"
#include "moraine/cpu/x86/k_unpackers.hpp"
#include "moraine/cpu/x86/plain_unpackers.hpp"
