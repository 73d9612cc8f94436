// The secret behind an interpreter's hashes of text.
#pragma once

#include <dlfcn.h>
#include <nanobind/nanobind.h>

#include <cstring>

namespace stoker {

inline constexpr std::size_t kHashSecretBytes = 24;

// Looked up late, since it is no part of Python's API.
inline void* hash_secret_place() {
  static void* const place = dlsym(RTLD_DEFAULT, "_Py_HashSecret");
  return place;
}

// Empty if this interpreter hides it.
inline nanobind::bytes hash_secret() {
  if (hash_secret_place() == nullptr) return nanobind::bytes("");
  return nanobind::bytes(hash_secret_place(), kHashSecretBytes);
}

// What `hash(data)` is in an interpreter with that secret. Every dict here depends on our own, so
// no Python code may run before it is back.
inline Py_hash_t hash_under(const nanobind::bytes& secret, const nanobind::bytes& data) {
  const nanobind::bytes own = hash_secret();
  if (own.size() == 0 || secret.size() != own.size()) throw nanobind::value_error("no secret");
  // A new object, since an existing one keeps its hash.
  const auto fresh =
      nanobind::steal(PyBytes_FromStringAndSize(nullptr, static_cast<Py_ssize_t>(data.size())));
  if (!fresh) throw nanobind::python_error();
  std::memcpy(PyBytes_AsString(fresh.ptr()), data.c_str(), data.size());
  std::memcpy(hash_secret_place(), secret.c_str(), kHashSecretBytes);
  const Py_hash_t hash = PyObject_Hash(fresh.ptr());
  std::memcpy(hash_secret_place(), own.c_str(), kHashSecretBytes);
  return hash;
}

}  // namespace stoker
