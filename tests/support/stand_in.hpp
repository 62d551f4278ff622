// Takes the place of one of Windows's functions, to act as a real Windows can and Wine does not.
#pragma once

#include <atomic>
#include <functional>
#include <utility>

namespace moraine::test {

/// Where the program keeps the address of a function that it imports. Throws if it does not.
void*& import_slot(const char* name);

/// Most tests write to files that the product has open, to make its reads fail. Windows would not let them, so they see
/// a file system without that guard, unless this is set.
extern std::atomic<bool> guards_open_files;

template <class Function>
class stand_in;

/// `fake` gets the real function first. Of the functions with one type, only one may have a stand-in at a time.
template <class Result, class... Args>
class stand_in<Result(Args...)> {
 public:
  using call = std::function<Result(Args...)>;

  stand_in(const char* name, const std::function<Result(const call&, Args...)>& fake)
      : slot_(import_slot(name)), address_before_(slot_), before_(current()) {
    const auto present = reinterpret_cast<Result (*)(Args...)>(slot_);
    current() = [real = present == &enter ? before_ : call(present), fake](Args... args) {
      return fake(real, args...);
    };
    slot_ = reinterpret_cast<void*>(&enter);
  }
  stand_in(const stand_in&) = delete;
  stand_in& operator=(const stand_in&) = delete;
  ~stand_in() {
    slot_ = address_before_;
    current() = before_;
  }

 private:
  static call& current() {
    static auto& only = *new call;
    return only;
  }

  static Result enter(Args... args) { return current()(args...); }

  void*& slot_;
  void* address_before_;
  call before_;
};

}  // namespace moraine::test

/// Until the end of the scope.
#define MORAINE_STAND_IN(name, ...) \
  const ::moraine::test::stand_in<decltype(::name)> name##_stand_in(#name, __VA_ARGS__)
