#ifdef PLUGIN
extern "C" void on_event() {}
#else
static void (*listener)();

extern "C" void subscribe(void (*callback)()) { listener = callback; }
extern "C" void emit() { listener(); }
#endif
