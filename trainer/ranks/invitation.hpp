// How the tasks of a launcher learn where rank 0 listens: from a folder that only their user can
// read, and that is there only while they meet.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "trainer/ranks/network.hpp"

namespace stoker::trainer {

std::string new_secret();

// The two secrets are new for each run. With them each side proves that it has read, or written,
// this very invitation, so neither a stranger nor a run that was killed is taken for a rank.
struct Invitation {
  std::string password;
  std::string answer;
  std::string loopback;             // rank 0's loopback_identity()
  std::vector<Endpoint> endpoints;  // the first is on the loopback

  static Invitation with_new_secrets();
};

// It lies in the job's output, or in the nearest folder above that exists, or in STOKER_RENDEZVOUS.
class MeetingPlace {
 public:
  // `launch` tells this run from others with the same output.
  MeetingPlace(const std::filesystem::path& output, const std::string& launch);
  MeetingPlace(const MeetingPlace&) = delete;
  MeetingPlace& operator=(const MeetingPlace&) = delete;
  ~MeetingPlace();

  // For rank 0.
  void publish(const Invitation& invitation);
  bool has_distant_caller() const;

  // For the others. One that can't use rank 0's loopback says so there.
  std::vector<Invitation> read() const;

  // For messages.
  const std::filesystem::path& parent() const { return parents_.front(); }

 private:
  void make_folder();

  std::vector<std::filesystem::path> parents_;
  std::string name_;
  std::filesystem::path made_;
  Descriptor folder_;
};

}  // namespace stoker::trainer
