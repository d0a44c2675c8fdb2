"""What the frameworks with NCHW images and Python loops have in common."""


class ChannelsFirst:
    @staticmethod
    def images(x):
        return x

    @staticmethod
    def kernel(array):
        return array

    @staticmethod
    def flatten(x):
        return x.reshape(x.shape[0], -1)

    @staticmethod
    def average_pixels(x):
        return x.mean((2, 3))

    @staticmethod
    def pixels(x):
        return x.permute((0, 2, 3, 1)).reshape(-1, x.shape[1])

    @staticmethod
    def permute(x, order):
        return x.permute(order)

    @staticmethod
    def fold(step, state, sequence):
        for position in range(sequence.shape[0]):
            state = step(state, sequence[position])
        return state
