// The switches that follow from others.
#pragma once

#if defined(TRAINKIT_NO_OS) && !defined(TRAINKIT_NO_THREADS)
#define TRAINKIT_NO_THREADS
#endif
#if defined(TRAINKIT_NO_OS) && !defined(TRAINKIT_NO_FILES)
#define TRAINKIT_NO_FILES
#endif
#if defined(TRAINKIT_NO_FILES) && !defined(TRAINKIT_NO_PRETRAINED)
#define TRAINKIT_NO_PRETRAINED
#endif
#if defined(TRAINKIT_NO_FILES) && !defined(TRAINKIT_NO_SERVICES)
#define TRAINKIT_NO_SERVICES
#endif
