// How many cores this process may use.
#include "cpu/runtime/pool.h"

#include <sched.h>

#include <algorithm>
#include <cstdio>
#include <memory>
#include <string>
#include <thread>

namespace pkc::cpu {
namespace {

using File = std::unique_ptr<FILE, int (*)(FILE*)>;

File open_file(const std::string& path) { return {std::fopen(path.c_str(), "r"), std::fclose}; }

// The numbers at the start of a file, with 0 for one that is missing or is not a number.
std::pair<long, long> numbers_in(const std::string& path) {
  long first = 0, second = 0;
  const File file = open_file(path);
  if (!file || std::fscanf(file.get(), "%ld %ld", &first, &second) < 1) return {0, 0};
  return {first, second};
}

// Version 2 has the quota and its period in one file, and version 1 in two.
long cores_of_group(const std::string& folder) {
  auto [quota, period] = numbers_in(folder + "/cpu.max");
  if (quota <= 0) {
    quota = numbers_in(folder + "/cpu.cfs_quota_us").first;
    period = numbers_in(folder + "/cpu.cfs_period_us").first;
  }
  return quota > 0 && period > 0 ? (quota + period - 1) / period : 0;
}

long tighter(long a, long b) { return a && b ? std::min(a, b) : a + b; }

}  // namespace

long cores_in_quota(const char* root) {
  const File groups = open_file(std::string(root) + "/proc/self/cgroup");
  long cores = 0;
  char text[4096];
  // Each line is number:controllers:path. Version 2 names no controllers.
  while (groups && std::fscanf(groups.get(), "%*d:%4095[^\n]", text) == 1) {
    const std::string line = text;
    const std::string controllers = "," + line.substr(0, line.find(':')) + ",";
    const bool is_version_2 = controllers == ",,";
    if (!is_version_2 && controllers.find(",cpu,") == std::string::npos) continue;
    const std::string mount = std::string(root) + (is_version_2 ? "/sys/fs/cgroup" : "/sys/fs/cgroup/cpu");
    // A container may see the host's path with its own group mounted at the top, which this walk also reaches.
    const std::string path = line.substr(line.find(':') + 1) + "/";
    for (size_t end = path.find('/'); end != std::string::npos; end = path.find('/', end + 1))
      cores = tighter(cores, cores_of_group(mount + path.substr(0, end)));
  }
  return cores;
}

long cores_allowed() {
  long cores = std::thread::hardware_concurrency();
#ifdef __linux__
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) cores = CPU_COUNT(&allowed);
#endif
  return tighter(cores, cores_in_quota(""));
}

}  // namespace pkc::cpu
