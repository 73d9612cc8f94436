#include "trainer/device/visible_gpus.hpp"

#include <dlfcn.h>
#include <fmt/ranges.h>

#include <array>
#include <cstdlib>
#include <sstream>

namespace stoker::trainer {
namespace {

// True if the driver has the function, and it succeeds.
template <typename... Arguments>
bool call_driver(void* driver, const char* name, Arguments... arguments) {
  const auto function = reinterpret_cast<int (*)(Arguments...)>(dlsym(driver, name));
  return function != nullptr && function(arguments...) == 0;
}

}  // namespace

std::vector<VisibleGpu> visible_gpus() {
  void* driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  int count = 0;
  if (driver == nullptr || !call_driver(driver, "cuInit", 0U) ||
      !call_driver(driver, "cuDeviceGetCount", &count)) {
    return {};
  }
  // The driver takes this list's entries in order, as far as the first that is wrong.
  const char* listed = std::getenv("CUDA_VISIBLE_DEVICES");
  std::istringstream names(listed != nullptr ? listed : "");
  std::vector<VisibleGpu> gpus;
  for (int number = 0; number < count; ++number) {
    int device = 0;
    std::array<unsigned char, 16> uuid{};
    // The second version tells a GPU's MIG instances apart.
    if (!call_driver(driver, "cuDeviceGet", &device, number) ||
        !(call_driver(driver, "cuDeviceGetUuid_v2", uuid.data(), device) ||
          call_driver(driver, "cuDeviceGetUuid", uuid.data(), device))) {
      break;
    }
    std::string name;
    if (!std::getline(names, name, ',')) name = std::to_string(number);
    gpus.push_back({fmt::format("{:02x}", fmt::join(uuid, "")), name});
  }
  return gpus;
}

}  // namespace stoker::trainer
