// Plays the scene that its argument names. A comment marks each line that a test expects.

#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdio>
#include <map>
#include <mutex>
#include <shared_mutex>
#include <string>
#include <thread>
#include <vector>

std::mutex accounts, journal;
std::shared_mutex table;
std::atomic<int> arrived;

void meet() {
    for (arrived++; arrived < 2;) usleep(1000);
}

bool is_released() { return access("release", F_OK) == 0; }

void await_release() {
    while (!is_released()) usleep(10000);  // awaits the release
}

void audit() {
    std::lock_guard<std::mutex> first(journal);
    meet();
    std::lock_guard<std::mutex> second(accounts);  // wants the accounts
}

void two_mutexes() {
    std::thread other(audit);
    std::lock_guard<std::mutex> first(accounts);
    meet();
    std::lock_guard<std::mutex> second(journal);  // wants the journal
}

void rwlock(bool reads) {
    std::thread other([] {
        table.lock();
        meet();
        accounts.lock();  // has the table
    });
    accounts.lock();
    meet();
    reads ? table.lock_shared() : table.lock();  // wants the table
}

void join() {
    accounts.lock();
    std::thread other([] {
        accounts.lock();  // is joined
    });
    other.join();  // joins
}

pthread_mutex_t* shared_and_locked(int protocol, int robustness) {
    auto* shared = static_cast<pthread_mutex_t*>(
        mmap(nullptr, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
    pthread_mutexattr_t kind;
    pthread_mutexattr_init(&kind);
    pthread_mutexattr_setpshared(&kind, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setprotocol(&kind, protocol);
    pthread_mutexattr_setrobust(&kind, robustness);
    pthread_mutex_init(shared, &kind);
    pthread_mutex_lock(shared);
    return shared;
}

void child(int protocol, int robustness) {
    auto* shared = shared_and_locked(protocol, robustness);
    if (fork() == 0) pthread_mutex_lock(shared);  // the child
    wait(nullptr);                                // the parent
}

void relock() {
    accounts.lock();
    accounts.lock();  // locks again
}

void abandoned() {
    std::thread([] { accounts.lock(); }).join();
    accounts.lock();  // comes too late
}

// The mutex serves as a semaphore, so its owner means nothing.
void handed_over() {
    std::thread([] { accounts.lock(); }).join();
    std::thread other([] { await_release(), accounts.unlock(); });
    accounts.lock();
    other.join();
}

void unlocked_by_child() {
    auto* shared = shared_and_locked(PTHREAD_PRIO_NONE, PTHREAD_MUTEX_STALLED);
    if (fork() == 0) await_release(), pthread_mutex_unlock(shared), _exit(0);
    pthread_mutex_lock(shared);
}

// Each holds one lock, and tries for the other only for a while.
void timed() {
    static std::timed_mutex locks[2];
    auto take = [](int own) {
        std::lock_guard<std::timed_mutex> first(locks[own]);
        meet();
        while (!is_released()) {
            if (locks[1 - own].try_lock_for(std::chrono::seconds(3))) locks[1 - own].unlock();
        }
    };
    std::thread other(take, 0);
    take(1);
    other.join();
}

void contention() {
    static std::atomic<bool> done;
    std::vector<std::thread> threads;
    accounts.lock();
    for (int index = 0; index < 1000; index++) {
        threads.emplace_back([] {
            while (!done) {
                std::lock_guard<std::mutex> first(accounts), second(journal);
                usleep(200);
            }
        });
    }
    accounts.unlock();
    await_release();
    done = true;
    for (auto& thread : threads) thread.join();
}

// Prints a line for each timed call that ends in any other way than by its timeout.
void timed_calls() {
    auto repeat = [](const char* name, bool (*times_out)()) {
        while (!is_released()) {
            if (!times_out()) printf("%s was disturbed\n", name);
        }
    };
    std::thread threads[] = {
        std::thread(repeat, "epoll_wait", [] {
            static int poll = epoll_create1(0);
            epoll_event event;
            return epoll_wait(poll, &event, 1, 20) == 0;
        }),
        std::thread(repeat, "sigtimedwait", [] {
            sigset_t none;
            sigemptyset(&none);
            timespec time{0, 3000000};
            return sigtimedwait(&none, nullptr, &time) == -1 && errno == EAGAIN;
        }),
        std::thread(repeat, "usleep", [] { return usleep(5000) == 0; }),
    };
    await_release();
    for (auto& thread : threads) thread.join();
    puts("done");
}

int main(int, char** arguments) {
    if (void* driver = dlopen("libcuda.so.1", RTLD_NOW)) {
        reinterpret_cast<int (*)(unsigned)>(dlsym(driver, "cuInit"))(0);
    }
    std::map<std::string, void (*)()> scenes{
        {"two_mutexes", two_mutexes},
        {"reader", [] { rwlock(true); }},
        {"writer", [] { rwlock(false); }},
        {"join", join},
        {"child", [] { child(PTHREAD_PRIO_NONE, PTHREAD_MUTEX_STALLED); }},
        {"robust", [] { child(PTHREAD_PRIO_NONE, PTHREAD_MUTEX_ROBUST); }},
        {"inheriting", [] { child(PTHREAD_PRIO_INHERIT, PTHREAD_MUTEX_STALLED); }},
        {"relock", relock},
        {"abandoned", abandoned},
        {"handed_over", handed_over},
        {"unlocked_by_child", unlocked_by_child},
        {"timed", timed},
        {"contention", contention},
        {"timed_calls", timed_calls},
    };
    fputs("ready\n", stderr);
    scenes.at(arguments[1])();
}
