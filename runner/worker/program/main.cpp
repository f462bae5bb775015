// packrun-worker: all of it is in the library, which Python can load too.
extern "C" int packrun_worker_main();

int main() {
  return packrun_worker_main();
}
