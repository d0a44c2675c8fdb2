"""Writes branches, loops and local functions around straight-line statements.

Only *carried* places are assigned more than once, always at one shape and dtype, so every join agrees. If
they share memory with a tensor that is written in place, then what a write reaches depends on the path
taken. Only programs that `shares_freely` do that, and `jit` may refuse them, but not get them wrong.
While a program is written each statement runs once, whatever surrounds it: only its types are of interest.
"""

from contextlib import contextmanager

from programs.arrays import FLOATS, Unusable, require
from programs.program import spelled
from programs.straight import Writer

_DEEPEST = 3
_EFFECTS = ("update", "store", "accumulate", "assign")


class FlowWriter(Writer):
    def __init__(self, seed, **options):
        super().__init__(seed, **options)
        self.has_effects = self.chance(0.6)
        self.shares_freely = self.has_effects and self.chance(0.25)
        self.weights = {
            kind: weight * (3 * self.has_effects if kind in _EFFECTS else 8 if kind == "show" else 1)
            for kind, weight in self.weights.items()
        }
        self.carried, self.counters = [], []
        self.numbers = []
        """The Python integers that may be read: counters and loop variables."""
        self.in_loop = False
        self.ending = None
        """Gives the expression that the current function returns."""
        self.budget = 0
        """How many more branches, loops and functions there may be."""
        self.count = self.new_input((), self.choice(("int32", "int64")), (0, 4))

    def program(self, statements):
        self.budget = statements
        self.new_input(dtype="float32")
        self._declare()
        counted = [f"{self.count} + {counter}" for counter in self.counters]
        first, *others = self.carried
        form = self.choice(("[{}, {}]", "({}, [{}])", "{{'one': {}, 'rest': [{}]}}"))
        self.ending = lambda: form.format(self.next_value(first), ", ".join(others + counted))
        while self.budget > 0:
            self.step(compound=0.7)
        self.write(f"return {self.ending()}")

    def _declare(self):
        x = self.tensor()
        starts = [x] + [x if self.chance(0.5) else self.new_input() for _ in range(self.between(0, 2))]
        for start in starts:
            start = f"{start} | False" if self[start].dtype == "bool" else f"{start} * 1"
            form, place = self.choice([("{}", "")] * 8 + [("[{}]", "[0]"), ("{{'key': [{}]}}", "['key'][0]")])
            name = self.name("a")
            self.run(f"{name} = {form.format(start)}")
            self._carry(name + place)
        for _ in range(self.between(0, 2)):
            self.counters.append(self.name("c"))
            self.run(f"{self.counters[-1]} = {self.between(0, 2)}")
        self.numbers += self.counters

    def _carry(self, place):
        self.carried.append(place)
        self.visible.append(place)

    def writable(self):
        return [name for name in super().writable() if self.shares_freely or not name.startswith("a")]

    def define(self, expression):
        for place in () if self.shares_freely else self.carried:
            for part in self[place].parts:
                part.flags.writeable = False  # And so its views are not written to either.
        return super().define(expression)

    # Expressions

    def scalar(self):
        """A tensor without axes that is positive about half the time."""
        x = self.tensor(lambda x: x.size and x.dtype != "bool")
        if self[x].ndim and self.chance(0.5):
            return f"{x}[{', '.join(str(self.random.randrange(extent)) for extent in self[x].shape)}]"
        return f"ops.sum({x})" if self[x].ndim else x

    def condition(self, depth=0):
        kind = self.random.random()
        if kind < 0.25 and depth < 2:
            return f"({self.condition(depth + 1)} {self.choice(('and', 'or'))} {self.condition(depth + 1)})"
        if kind < 0.33 and depth < 2:
            return f"(not {self.condition(depth + 1)})"
        if kind < 0.55:
            number = self.choice([self.count, *self.numbers])
            return self.choice(("{} % 2 == 0", "{} > 1", "0 < {} < 3", "{} != 1", "{}")).format(number)
        return f"{self.scalar()} {self.choice(('<', '>', '>='))} {self.choice((0, 0, 0.25))}"

    def _fitted(self, place):
        """A value that broadcasts to the shape of `place`."""
        # Taking in what nothing has read yet leaves little dead code.
        unread = [name for name in self.visible if name in self.unread and self[name].dtype != "bool"]
        shape, x = self[place].shape, unread[-1] if unread else self.tensor(lambda x: x.dtype != "bool")
        self.unread.discard(x)
        if self.numbers and self.chance(0.25):
            number = self.choice(self.numbers)
            if not (self[x].ndim and self[x].size) or self.chance(0.5):
                return f"({number} / 4)" if self[place].dtype in FLOATS and self.chance(0.4) else number
            return f"ops.sum({x}[{number} % {self[x].shape[0]}])"
        own = self[x].shape
        fits = len(own) <= len(shape) and all(a in (1, b) for a, b in zip(own[::-1], shape[::-1]))
        return x if fits else f"ops.sum({x})"

    def next_value(self, place):
        """A new value with the type of `place`, which stays small however often it is applied."""
        old = self[place]
        for _ in range(10):
            forms = ["({} + {}) % 7", "({} * 3 - {}) % 11"]
            if old.dtype in FLOATS:
                forms = ["ops.sin({} + {})", "{} * 0.5 + {}", "ops.tanh({} * {})", "{1} - {0}", "-{0}"]
            value = f"{place} ^ ({self._fitted(place)} > 0)" if old.dtype == "bool" else None
            value = value or self.choice(forms).format(place, self._fitted(place))
            if old.ndim and self.chance(0.4 if self.shares_freely else 0 if self.has_effects else 0.15):
                value = self.choice((place, f"{place}[::-1]", self.shaped(old.shape, old.dtype)))
            try:
                new = self[value]
            except Unusable:
                continue
            return value if new.dtype == old.dtype else f"({value}).astype({spelled(old.dtype)})"
        return f"{place}.astype({spelled(old.dtype)})"

    # Simple statements

    def rebind(self):
        place, kind = self.choice(self.carried), self.random.random()
        value = self.next_value(place)
        other = self.next_value(place) if kind < 0.27 else None
        if kind < 0.12:
            value = f"{value} if {self.condition()} else {other}"
        elif kind < 0.17:
            value = f"(lambda t: t if {self.condition()} else {other})({value})"
        elif kind < 0.22:
            items = f"[{value} if j == 1 or {self.condition()} else {other} for j in range(2)]"
            value = f"{items}[{self.between(0, 1)}]"
        elif kind < 0.27:
            value = f"(({value}, {{'key': 1}}) if {self.condition()} else ({other}, {{'key': 2}}))[0]"
        elif kind < 0.32 and self[place].dtype in FLOATS and not self[place].ndim:
            value = f"{value} {self.choice(('and', 'or'))} {self.next_value(place)}"
        elif kind < 0.4 and self[place].dtype in FLOATS:
            self.write(f"{place} {self.choice(('+=', '-='))} {value}")
            return
        self.write(f"{place} = {value}")

    def exchange(self):
        first, second = self.random.sample(self.carried, 2)
        require((self[first].shape, self[first].dtype) == (self[second].shape, self[second].dtype))
        self.write(f"{first}, {second} = {second}, {first if self.chance(0.6) else self.next_value(first)}")

    def increment(self):
        counter, other = self.choice(self.counters), self.choice(self.numbers)
        forms = ("{} += 1", "{} += 1", "{0} = ({0} * 2 + {1}) % 5", "{} = {}", "{} = 2", "print('{0}', {0})")
        forms += (
            "{0} = {0} - 3 if {2} else -{1}",
            "{} = max({}, 1) // 2",
            "{0} += int(not {2})",
            "{} = abs({})",
        )
        self.write(self.choice(forms).format(counter, other, self.condition()))

    def store_at_number(self):
        require(self.has_effects)
        x = self._target()
        require(self[x].ndim and self[x].size)
        value = self.partner(self[x].shape[1:], self[x].dtype, may_grow=False)
        self.run(f"{x}[{self.choice(self.numbers)} % {self[x].shape[0]}] = {value}")

    def leave(self):
        with self.block(f"if {self.condition()}:"):
            self.steps(0, 1)
            jump = self.in_loop and self.chance(0.8)
            self.write(self.choice(("break", "continue")) if jump else f"return {self.ending()}")

    # Compound statements

    @contextmanager
    def block(self, header, **changes):
        """What is defined inside is not visible after it."""
        self.write(header)
        saved = {name: getattr(self, name) for name in ("visible", "carried", "numbers", "depth", *changes)}
        vars(self).update(visible=list(self.visible), carried=list(self.carried), depth=self.depth + 1)
        vars(self).update(changes)
        length = len(self.lines)
        try:
            yield
            if len(self.lines) == length:
                self.write("pass")
        finally:
            vars(self).update(saved)

    def step(self, compound):
        if self.budget > 0 and self.depth < _DEEPEST and self.chance(compound):
            self.budget -= 1
            self.attempt(
                self.choice(
                    [self.branch, self.branch, self.while_, self.for_, self.function] * 2 + [self.for_rows]
                )
            )
        elif self.chance(0.45):
            self.statement()
        else:
            simple = [self.rebind] * 4 + [self.exchange, self.increment, self.increment, self.store_at_number]
            self.attempt(self.choice(simple + [self.leave] * (3 if self.in_loop else 1)))

    def steps(self, least=1, most=3):
        for _ in range(self.between(least, most)):
            self.step(compound=0.35)
        if self.visible[-1] in self.unread or (least and self.chance(0.6)):
            self.attempt(self.rebind)

    def branch(self):
        headers = [f"if {self.condition()}:"] + [f"elif {self.condition()}:"] * self.chance(0.25)
        # A name that every arm assigns is defined afterwards.
        model, joined = self.choice(self.carried), self.chance(0.25) and self.name("a")
        for header in headers + ["else:"] * bool(joined or self.chance(0.6)):
            with self.block(header):
                self.steps(1, 2)
                if joined:
                    self.write(f"{joined} = {self.next_value(model)}")
        if joined:
            self.namespace[joined] = self[model].copy()
            self._carry(joined)

    def _loop(self, header, number, *first_lines):
        self.namespace[number] = 1
        with self.block(header, in_loop=True, numbers=[*self.numbers, number]):
            for line in first_lines:
                self.write(line)
            self.steps()
        if "True" not in header and self.chance(0.12):
            with self.block("else:"):
                self.steps(1, 1)

    def while_(self):
        k, kind = self.name("k"), self.random.random()
        self.write(f"{k} = 0")
        if kind < 0.2:
            self._loop(f"while {k} < {self.count}:", k, f"{k} += 1")
        elif kind < 0.3:
            self.write(f"left{k} = {self.count} * 2")
            self._loop(f"while left{k}:", k, f"{k} += 1", f"left{k} //= 2")
        elif kind < 0.4:
            self.write(f"done{k} = False")
            test = self.choice((f"not {self.condition()}", f"{self.scalar()} > 0"))
            self._loop(f"while not done{k}:", k, f"{k} += 1", f"done{k} = {k} > 2 or {test}")
        elif kind < 0.8:
            tests = self.random.sample(
                [f"{k} < 4", f"({self.condition()} or {k} == {self.between(0, 5)})"], 2
            )
            self._loop(f"while {' and '.join(tests)}:", k, f"{k} += 1")
        else:
            self._loop("while True:", k, f"{k} += 1", f"if {k} > {self.count} + 1:", "    break")

    def for_(self):
        bounds = ("{}", "{}", "1, {} + 2", "{}, 0, -1", "{}, 6, 2", "2", "3")
        k, limit = self.name("k"), self.choice([self.count] * 3 + [f"{each} % 3" for each in self.numbers])
        self._loop(f"for {k} in range({self.choice(bounds).format(limit)}):", k)

    def for_rows(self):
        x, k, row = self.tensor(lambda x: x.ndim and 0 < x.shape[0] < 4), self.name("k"), self.name("a")
        self.namespace[row] = self[x][0].copy()
        self.namespace[k] = 1
        scope = {"in_loop": True, "numbers": [*self.numbers, k]}
        with self.block(f"for {k}, {row} in enumerate({x} * 2):", **scope):
            self.visible.append(row)
            self.steps()

    def function(self):
        """A closure over all that is visible. It may call itself, in tail position or not, once or twice."""
        place, name, own, depth = self.choice(self.carried), self.name("g"), self.name("a"), self.name("k")
        start = self.choice((self.count, self.count, "2"))
        self.namespace.update({own: self[place].copy(), depth: self[start]})
        counters = self.counters
        scope = {"in_loop": False, "counters": [], "carried": [own], "numbers": [*self.numbers, depth]}
        with self.block(f"def {name}({own}, {depth}):", ending=lambda: self.next_value(own), **scope):
            self.visible.append(own)
            if not (recursive := self.chance(0.65)) and counters:
                self.write(f"nonlocal {counters[0]}")
                # The depth may be a tensor, which a counter must not become.
                self.counters, self.numbers = counters[:1], list(counters)
            if recursive:
                with self.block(f"if {depth} <= 0{f' or {self.condition()}' * self.chance(0.3)}:"):
                    self.write(f"return {self.ending()}")
                for _ in range(1 + self.chance(0.2)):
                    self.steps(0, 1)
                    self.write(f"{own} = {name}({self.ending()}, {depth} - 1)")
            self.steps(0, 2)
            self.write(f"return {self.ending()}")
        for _ in range(1 + self.chance(0.2)):
            self.write(f"{place} = {name}({self.next_value(place)}, {start})")
