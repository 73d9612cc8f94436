// Built as libcuda.so.1, with the calls by which a trainer lists GPUs. STAND_IN_GPUS says how many
// the machine has.
#include <algorithm>
#include <cstdlib>
#include <sstream>
#include <string>
#include <vector>

namespace {

constexpr int kNoDevice = 100;

// Their numbers in the machine.
std::vector<int> visible_devices() {
  const char* said = std::getenv("STAND_IN_GPUS");
  const int count = said != nullptr ? std::stoi(said) : 1;
  std::vector<int> devices;
  const char* listed = std::getenv("CUDA_VISIBLE_DEVICES");
  for (int device = 0; listed == nullptr && device < count; ++device) devices.push_back(device);
  std::istringstream list(listed != nullptr ? listed : "");
  for (int device = 0; list >> device && device >= 0 && device < count; list.ignore())
    devices.push_back(device);
  return devices;
}

}  // namespace

extern "C" {

int cuInit(unsigned /*flags*/) {
  return visible_devices().empty() ? kNoDevice : 0;
}

int cuDeviceGetCount(int* count) {
  *count = static_cast<int>(visible_devices().size());
  return 0;
}

int cuDeviceGet(int* device, int number) {
  *device = number;
  return 0;
}

int cuDeviceGetUuid_v2(unsigned char* uuid, int device) {
  std::fill_n(uuid, 16, visible_devices().at(device) + 1);
  return 0;
}
}
