// Figures as people read them.
#pragma once

#include <string>

namespace packrun {

/// Such as "45.2 us" or "1.20 s".
std::string time_text(double seconds);

/// Such as "20 KiB" or "1.5 GiB".
std::string bytes_text(double bytes);

/// Such as "94%" or "0.4%".
std::string percent_text(double share);

/// Such as "1.85x", or "-" for NaN.
std::string gain_text(double gain);

/// Such as "12,500" or "3.2".
std::string rate_text(double rate);

/// Such as "4.2 s", "3 min 05 s" or "2 h 10 min".
std::string format_duration(double seconds);

/// Such as "1 job" or "2 jobs".
std::string counted(size_t count, const std::string& noun);

}  // namespace packrun
