// refresh takes the mutex and then the GIL. lookup takes them in the other order.
#include <pthread.h>
#include <semaphore.h>

extern "C" void *PyEval_SaveThread();
extern "C" void PyEval_RestoreThread(void *);

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

// These make the unlucky timing happen every time.
static struct Event {
    sem_t happened;
    Event() { sem_init(&happened, 0, 0); }
} refreshing, looking_up;

extern "C" void wait_for_refresh() { sem_wait(&refreshing.happened); }

extern "C" void refresh() {
    void *thread = PyEval_SaveThread();
    pthread_mutex_lock(&mutex);
    sem_post(&refreshing.happened);
    sem_wait(&looking_up.happened);
    PyEval_RestoreThread(thread);
    pthread_mutex_unlock(&mutex);
}

extern "C" int lookup(int key) {
    sem_post(&looking_up.happened);
    pthread_mutex_lock(&mutex);
    pthread_mutex_unlock(&mutex);
    return key;
}
