// How many cores this process may use.
#pragma once

namespace pkc::cpu {

// The least CPU quota of the process's cgroup and those above it, in cores rounded up, or 0 if there is none.
// `root` is the folder that holds proc and sys.
long cores_in_quota(const char* root);

// The least of the processor's cores, the affinity mask and the quota.
long cores_allowed();

}  // namespace pkc::cpu
