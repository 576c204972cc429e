// The compiled part of {fmt} 9, which Debian and Ubuntu ship only as a shared library. With it
// here, the tools run where that library is not installed.
#include <fmt/format.h>

#if FMT_VERSION / 10000 == 9 && defined(FMT_SHARED)
#include <fmt/format-inl.h>

namespace fmt::detail {
template dragonbox::decimal_fp<float> dragonbox::to_decimal(float) noexcept;
template dragonbox::decimal_fp<double> dragonbox::to_decimal(double) noexcept;
template thousands_sep_result<char> thousands_sep_impl(locale_ref);
template char decimal_point_impl(locale_ref);
} // namespace fmt::detail
#endif
