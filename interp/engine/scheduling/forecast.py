"""How long rows will grow. Most end far short of their limit, so that is not reserved."""

_FIRST_GUESS = 512  # tokens
_ENOUGH_TO_LEARN_FROM = 8


class LengthForecast:
    """Learns the mean length from the rows that have ended and those still growing."""

    def __init__(self) -> None:
        self.started = self.ended = self.tokens = 0

    def length(self, written: int, room: int) -> int:
        """The tokens to reserve for a row.

        Rows that start together hold less than their mean length each at any one time, since
        some end before the others have grown. Setting a few aside is cheaper than idle memory.
        """
        # The first rows to end are the shortest, so the others count too, as half done.
        mean = 2 * self.tokens // max(1, self.started + self.ended)
        if self.ended < _ENOUGH_TO_LEARN_FROM:
            mean = max(mean, _FIRST_GUESS)
        return min(room, max(3 * mean // 4, written + mean // 4))
