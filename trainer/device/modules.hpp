// Code that is loaded on demand, so that one build runs on machines without its libraries. Nothing
// is ever unloaded: those keep threads and exit handlers.
#pragma once

#include <string>
#include <string_view>

namespace stoker::trainer {

// With whatever it needs, also from pip. If it can't, the Error has `name`, the cause and
// `way_out`.
void* load_library(const std::string& file, std::string_view name, std::string_view way_out);

struct Module {
  const char* file;
  const char* name;
  const char* how_to_build;
  const char* how_to_load;
};

// A function of one of Stoker's own modules. The two sides share C++ types, so a module has
// stoker_module_version(), and one of another version is refused.
void* function_of_module(const Module& module, const char* function);

}  // namespace stoker::trainer

extern "C" const char* stoker_module_version();
