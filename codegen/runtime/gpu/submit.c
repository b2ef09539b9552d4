/* Queues a batch of launches that driver.c has written, through the functions of a device's own library.

   A launch is four words: the kernel, its blocks, their threads and its number of arguments. Then
   comes each argument's size in bytes, and its value in whole words. Both functions return the
   library's status, which is 0 on success. */
typedef signed long long Word;
typedef __SIZE_TYPE__ Size;

typedef int CudaLaunch(void *kernel, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                       unsigned shared, void *stream, const void **arguments, void **extra);
typedef int SetArgument(void *kernel, unsigned position, Size size, const void *value);
typedef int Enqueue(void *queue, void *kernel, unsigned rank, const Size *offset, const Size *all,
                    const Size *group, unsigned, const void *events, void *event);

static const Word *next_argument(const Word *argument) { return argument + 1 + (*argument + 7) / 8; }

int df_submit_to_cuda(CudaLaunch *launch, void *stream, const Word *word, Size size) {
    for (const Word *end = word + size; word < end;) {
        const Word *head = word, count = head[3];
        const void *values[count];
        word += 4;
        for (int k = 0; k < count; k++, word = next_argument(word)) values[k] = word + 1;
        const int status = launch((void *)head[0], head[1], 1, 1, head[2], 1, 1, 0, stream, values, 0);
        if (status) return status;
    }
    return 0;
}

int df_submit_to_opencl(SetArgument *set, Enqueue *enqueue, void *queue, const Word *word, Size size) {
    int status = 0;
    for (const Word *end = word + size; word < end && !status;) {
        const Word *head = word;
        const Size all = head[1] * head[2], group = head[2];
        word += 4;
        for (int k = 0; k < head[3] && !status; k++, word = next_argument(word))
            status = set((void *)head[0], k, *word, word + 1);
        if (!status) status = enqueue(queue, (void *)head[0], 1, 0, &all, &group, 0, 0, 0);
    }
    return status;
}
