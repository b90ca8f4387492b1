#pragma once

namespace cooperative_groups {

struct cluster_group {
  void sync() const;
  void* in_rank(void* shared, int rank) const;

  template <class T>
  T* map_shared_rank(T* shared, int rank) const {
    return static_cast<T*>(in_rank(shared, rank));
  }
};
inline cluster_group this_cluster() { return {}; }

}  // namespace cooperative_groups
