// Only Linux has the whole of utf8proc. tests/windows compares the parts that Windows has with it.
#include <boost/test/unit_test.hpp>

#include "moraine/text/tokenizer/nfc.hpp"
#include "text/random_text.hpp"

BOOST_AUTO_TEST_CASE(normalization_equals_utf8procs) {
  moraine::test::random_text random(3);
  for (int trial = 0; trial < 2000; ++trial) {
    const std::string text = random.join({"e", "é", "\u0301", "\u0323", "\u0302", "\u0344", "\u1100", "\u1161",
                                          "\u11A8", "\u212B", "\u0958", "\u1F82", "\uFB01"},
                                         8);
    const std::unique_ptr<void, void (*)(void*)> expected(
        utf8proc_NFC(reinterpret_cast<const utf8proc_uint8_t*>(text.c_str())), std::free);
    BOOST_TEST(moraine::detail::to_nfc(text) == static_cast<const char*>(expected.get()));
  }
}
