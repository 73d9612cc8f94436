// Weights in an HDF5 file, where Keras puts them, below `prefix`.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "trainer/files/hdf5_file.hpp"
#include "trainer/model/parameters.hpp"

namespace stoker::trainer {

void write_weights(Hdf5File& file, const std::string& prefix, const Parameters& parameters,
                   std::span<const float> values);

// These refuse weights that are missing, of another shape, or not finite. `origin` names the file.
void read_weight(const Hdf5File& file, const std::string& path, const Weight& weight,
                 const std::string& origin, std::span<float> all);
std::vector<float> read_weights(const Hdf5File& file, const std::string& prefix,
                                const Parameters& parameters, const std::string& origin);

}  // namespace stoker::trainer
