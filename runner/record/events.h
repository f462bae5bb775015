// What the journal records. docs/reference/formats.md gives the format.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "runner/job/job.h"
#include "runner/record/run_store.h"

namespace packrun::record {

/// Hashes of the files that a job reads, by the key that names each.
using Fingerprints = std::map<std::string, std::string>;

/// Also ends whatever an earlier launch left running.
struct Launched {
  double time = 0;
  std::string name;
  std::optional<std::string> manifest_text;  ///< none if it is the previous launch's
  std::map<std::string, std::string> provenance;
};

/// Settings that several jobs share.
struct BaseDefined {
  std::string base;
  Settings::Entries settings;
};

struct JobDefined {
  std::string job;
  std::string name;
  std::string base;  ///< empty if it has none
  Settings::Entries settings;
  std::string inputs;          ///< a result of any others is superseded; empty from packrun 0.1.0
  std::string sampled_inputs;  ///< that version's digest of the same contents
  bool trained_on_test = false;
};

struct InputsDefined {
  std::string inputs;
  Fingerprints files;
  std::map<std::string, std::string> paths;  ///< where those were when they were first read
  std::map<std::string, std::string> rules;  ///< whatever else the digest covers
  bool is_whole = false;                     ///< otherwise large files were only sampled
};

/// The manifest's jobs, in order.
struct Listed {
  std::vector<std::string> jobs;
};

/// Jobs that a source has added behind those.
struct Appended {
  std::vector<std::string> jobs;
};

/// A sample of a search. It stands in every launch that comes to the same basis.
struct Drawn {
  std::string job;    ///< the placeholder of its first job
  std::string basis;  ///< a hash of the search, and of the jobs and inputs that it was drawn from
  Value::List values;
};

/// Which job takes the place of a placeholder.
struct Resolved {
  std::string job;
  std::string as;  ///< empty if that is open again
};

/// A job that had ended is to run again.
struct Requeued {
  std::string job;
};

struct Started {
  std::string job;
  Placement placement;
  double time = 0;
};

struct Reached {
  std::string job;
  HistoryPoint point;
  double time = 0;
};

/// How far on the job's checkpoint is. With a fraction of 0 it has none.
struct Checkpointed {
  std::string job;
  SavedProgress progress;
  double time = 0;
};

/// The job is pending again.
struct Returned {
  std::string job;
  std::string error;  ///< empty unless the attempt failed, and so counts
};

struct Ended {
  std::string job;
  JobOutcome outcome;
  int max_co_runners = 0;
  std::string inputs;
  double time = 0;
};

struct Decided {
  double time = 0;
  Decision decision;
};

/// The listed jobs are divided. Until a Joined, the record goes on in the shares' own journals.
struct Split {
  int serial = 0;  ///< names their folders
  int count = 0;
  std::string token;        ///< as in Share
  std::string listing;      ///< a hash of the jobs' ids
  std::vector<int> shares;  ///< of each job
};

/// The events since the Split are all that the shares' journals held.
struct Joined {
  int serial = 0;
};

using Event = std::variant<Launched, BaseDefined, JobDefined, InputsDefined, Listed, Requeued,
                           Started, Reached, Returned, Ended, Decided, Resolved, Checkpointed,
                           Appended, Drawn, Split, Joined>;

/// One line of JSON. Numbers are kept bit for bit, text is repaired, and a Path becomes its text
/// as written.
std::string encode(const Event& event);

/// Makes the event what decode() would give for its encoding.
void make_as_stored(Event& event);

/// Ignores unknown fields, and gives none for an unknown type of event. A field that is missing
/// keeps its default. Throws if one is of the wrong type, or if the event's job is missing.
std::optional<Event> decode(std::string_view json);

/// Whether this is a Reached or a Decided, on which no job's state depends. It is not decoded.
bool is_detail(std::string_view json);

/// The version that a journal's first record states, or none if it is some other record.
std::optional<int> decode_header(std::string_view json);

}  // namespace packrun::record
