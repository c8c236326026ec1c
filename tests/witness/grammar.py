"""A grammar of compile-time Python, from which `constants.py` draws its programs.

A program is kept as its derivation tree, so that a smaller one is still well typed, and still ends.
"""

import random
import re
import textwrap
from collections.abc import Iterator
from typing import NamedTuple

#: Each symbol's alternatives, between semicolons or lines. `$name` is another symbol, and ` => ` starts a
#: line. The first is the simplest. Those after `HOST` need Python. Counts are `$small`, so little can grow.
RULES = {
    "small": "1; 0; 2; 3; -1; -2; 5; True",
    "bound": " ; ; $small; -9; 9; None",
    "slice": ":; $bound:$bound; $bound:$bound:$bound",
    "order": "<; <=; ==; !=; >; >=",
    "op": "+; -; *; //; %",
    "bit": "&; |; ^",
    "int": """1; i; i; j; $small; -7; 255; 2**31; (2**53 + 1); -2**63; (2**64 - 1); 10**30; (2**126 + 5)
        ($int $op $int); ($int $op $int); ($int $bit $int); (-$int); (~$int); (+$bool); (($int) ** 2); $bool
        ($int << $small); ($int >> $small); ($int << 70); ($int >> 200); abs($int); int($float); len($sized)
        round($float); round($int, $small); math.floor($float); math.ceil($float); int($digits); sum($ints)
        int($digits, $base); min($int, $int); max($ints, default=$int); math.gcd($int, $int); $list[$small]
        math.lcm($int, $int); math.isqrt($int); math.prod($ints); ($int).bit_length(); (j := $int); xs.pop()
        $dict.get($key, $int); d.setdefault($key, $int); $list.count($int); note($int); f($arguments)
        ($int if $any else $int); ($int or $int); ($int and $int); (lambda v, j=j: v - j + i)($int)
        functools.reduce(lambda a, b: a - b, $ints, $int); functools.partial(f, b=$int)($arguments)
        HOST; next($iterator, $int); pow($int, 3, 7); Box($int).twice; box.value; box.bump($int); Mode.B
        (Box($int) + $int).value; Pair($int, $int).a; int(np.prod($list)); d.pop($key, 0)
        (np.int8(99) * 2)""",
    "base": "10; 0; 2; 16",
    "digits": "'7'; '-12'; ' +3 '; '0x1f'; '1_0'; '010'; '1__0'; '-+1'; '1e3'; 'inf'; '.5'; str($int)",
    "float": """0.5; x; x; 0.0; -0.0; -2.5; 0.1; 1e16; 1e-5; 2.675; 1e308; 5e-324; 2.0**53; math.inf; math.nan
        ($float $op $number); ($number $op $float); ($number / $number); (-$float); abs($float); float($int)
        (($float) ** $small); (abs($float) ** $float); float($digits); round($float, $small)
        math.$real($number); min($float, $number); max($number, $float); math.pow($number, $small)
        math.log($number, $number); sum([$float, $float, $number]); HOST; math.fmod($float, $number)
        float(np.float32(0.1) * $small)""",
    "real": "sqrt; exp; log; log2; log10; log1p; sin; tanh; fabs",
    "number": "1; $int; $float",
    "bool": """True; False; (not $any); bool($any); ($number $order $number); ($int $order $int $order $int)
        ((2**53 + $small) $order 2.0**53); ($str $order $str); ($list $order $list); ($tuple $order $sized)
        ($set $order $set); ($any == $any); ($int in $ints); ($key not in $dict); ($str in $str); (xs is ys)
        ($any is None); ($bool $bit $bool); any($ints); all($ints); isinstance($any, $type); (x in [x])
        $str.startswith($str); ($float).is_integer(); ($range == $range); HOST; (type($any) is $type)""",
    "type": "int; float; bool; str; list; tuple; set; frozenset; (dict, range)",
    "str": r"""'a'; s; s; ''; 'a b  c'; "it's"; ' é\t'; '\\\n'; 'float'; 'float32'; ($str + $str); str($any)
        repr($any); ($str * $small); $str[$slice]; $str.upper(); $str.strip(); $str.replace($str, $str)
        $str.join(map(str, $ints)); f'{$name$conversion:$spec}'; f'{$name$conversion}'; f'{$name = }'
        '{:$spec}'.format($scalar); '{1}{0}{k}'.format($any, $any, k=$any); ('%$percent' % ($scalar,))
        HOST; format($scalar, '$spec'); $str.title(); hex($int); Mode($small).name; str(Pair($any, $any))""",
    "name": "i; x; s; t; xs",
    "conversion": " ; ; !r; !s; !a",
    "spec": " ; 5; <5; >6; 05; <05; d; 03d; x; b; .2f; 8.0f; .3e; s; HOST; ^7; +; ,; .3; g; #x; .1%",
    "percent": "s; d; 5s; 05s; 03d; x; .2f; e; HOST; r; -4d; g",
    "scalar": "1; $int; $float; $str; $bool; None",
    "key": "1; $small; 1.0; 'a'; 'b'; $str; (1, 2); $any",
    "list": """[1]; xs; xs; ys; []; [$int, $int, $int]; [*$ints, $int]; list($ints); ($list + $list); rows[0]
        ($list * $small); $list[$slice]; $list.copy(); sorted($ints)
        sorted($ints, key=$function, reverse=$bool); [$int for i in $ints]
        [$int for i in $ints if $bool for j in $range]; [(j := v) for v in $ints]
        [g() for g in [lambda: i for i in $ints]]; HOST; np.arange(4)[$slice].tolist()""",
    "tuple": """(); t; ($int,); ($int, $int); tuple($ints); divmod($int, $int); ($tuple + $tuple)
        $tuple[$slice]; HOST; Pair($int, $int); np.zeros((2, 3)).shape""",
    "dict": """{}; d; d; {$key: $int, $key: $int}; {**$dict, $key: $int}; ($dict | $dict); dict($dict, a=$int)
        dict(zip($ints, $ints)); {$int: $int for i in $ints}; HOST; dict.fromkeys($ints, 0)""",
    "set": """{1}; {$int, $int, $int}; set($ints); frozenset($ints); {v % 9 for v in $ints}
        HOST; ($set $bit $set)""",
    "range": """range(2); range($small); range($small, $small); range($small, $small, $small)
        range(6)[$slice]""",
    "iterator": """reversed([1]); it; it; ($int for i in $ints); (v for v in $ints if $bool)
        map($function, $ints); filter($function, $ints); reversed($list); (a * b for a, b in $pairs)
        itertools.accumulate($ints); HOST; iter($ints); squares($small)
        itertools.islice(itertools.count($int), 3)""",
    "pairs": """[(1, 2)]; zip($ints, $ints); zip($ints, $ints, strict=True); zip(it, it)
        enumerate($ints, $small); itertools.product($ints, $range)""",
    "function": "abs; note; f; (lambda v: v % 3); (lambda v: $int)",
    "ints": "[1]; $list; $list; $tuple; $range; $iterator; $iterator; $set; $dict.values(); view",
    "sized": "(); $list; $tuple; $str; $dict; $set; $range",
    "any": """1; $scalar; $scalar; $sized; $sized; $dict.keys(); $dict.items(); list($pairs); $str.split($str)
        divmod($float, $number); ($list + $tuple); types.SimpleNamespace(a=$int); slice($small, $small)""",
    "arguments": """1; $int; $int, $int; $int, b=$int; *$tuple; $int, **{'b': $int}; b=$int, a=$int
        $int, k=$int""",
    "simple": """pass; log.append($any); log.append($any); log.append($any); i = $int; x = $float; s = $str
        xs = $list; ys = xs; d = $dict; it = $iterator; i $op= $int; x $op= $number; s += $str; t += $tuple
        xs += $tuple; ys += $list; xs *= $small; d |= $dict; xs[$small] = $int; xs[$small] $op= $int
        d[$key] = $int; xs.append($int); ys.insert($small, $int); xs.reverse(); d.update($pairs)
        i, j = j, $int; i, *ys = $ints; j = xs[j % 2] = $int; rows[$small] += $list; rows = [$list] * 2
        log.append(list(it)); HOST; xs[$slice] = $list; del xs[$slice]; xs.sort(key=$function); xs.clear()
        box.value $op= $int; box.items = xs; box.items.append($int); heapq.heappush(xs, $int)
        raise $error($int)""",
    "error": "ValueError; ZeroDivisionError; LookupError; TypeError; Exception",
    "fuel": "if (fuel := fuel - 1) < 0: break",
    "exit": "pass; if $bool: break; if $bool: continue",
    "body": "$simple; $simple => $statement",
    "statement": """pass; $simple; $simple; $simple; $simple; $simple; $simple; $simple; $simple; $simple
        if $any: =>     $body => else: =>     $simple
        for i in $ints: =>     $fuel =>     $exit =>     $body => else: =>     $simple
        for j, _ in $pairs: =>     $fuel =>     $body
        while $bool: =>     $fuel =>     $exit =>     $body => else: =>     $simple
        def f(a, b=$int, *rest, **named): =>     return $int + a * b + len(rest) - len(named)
        def f(a, /, b=2, *, k=[]): =>     k.append(a) =>     return len(k) + b
        def f(a, b=0): =>     nonlocal i =>     i += a =>     return i
        def f(a, b=0): =>     i = $int =>     return i + a
        @functools.cache => def f(a, b=0): =>     return note(a)
        HOST; with box as j: =>     $body
        try: =>     $body => except $error as e: =>     log.append(type(e).__name__) => else: =>     $simple
        try: =>     $body => except Exception: =>     $simple => finally: =>     $simple""",
    "program": "$statement; $statement => $statement; $statement => $statement => $statement",
}
SYMBOL = re.compile(r"\$([a-z]+)")
#: These do not count towards a program's depth, so that its statements are as rich as its expressions.
STRUCTURE = {"program", "body", "simple", "any", "scalar", "sized", "number", "ints"}


def alternatives(symbol: str, has_host: bool) -> list[str]:
    listed = [it.strip().replace(" => ", "\n") for it in re.split("[;\n]", RULES[symbol])]
    end = len(listed) if has_host or "HOST" not in listed else listed.index("HOST")
    return [it for it in listed[:end] if it != "HOST"]


class Tree(NamedTuple):
    symbol: str
    rule: str
    children: tuple["Tree", ...] = ()

    def text(self) -> str:
        children = iter(self.children)
        lines = (
            textwrap.indent(
                SYMBOL.sub(lambda _: next(children).text(), line.lstrip()), line.removesuffix(line.lstrip())
            )
            for line in self.rule.split("\n")
        )
        return "\n".join(lines)

    def descendants(self) -> Iterator["Tree"]:
        for child in self.children:
            yield child
            yield from child.descendants()

    def smaller(self) -> Iterator["Tree"]:
        """Each tree that has one part replaced by the simplest of its kind, or by one from inside it."""
        simplest = alternatives(self.symbol, False)[0]
        if self.rule != simplest and "$" not in simplest:
            yield Tree(self.symbol, simplest)
        yield from (inner for inner in self.descendants() if inner.symbol == self.symbol)
        for n, child in enumerate(self.children):
            for other in child.smaller():
                yield self._replace(children=(*self.children[:n], other, *self.children[n + 1 :]))


def derive(rng: random.Random, symbol: str, depth: int, has_host: bool) -> Tree:
    rules = alternatives(symbol, has_host)
    if symbol not in STRUCTURE:
        if depth <= 0 or (symbol != "statement" and rng.random() < 0.25):
            rules = [it for it in rules if not SYMBOL.search(it)]
        depth -= 1
    rule = rng.choice(rules)
    return Tree(symbol, rule, tuple(derive(rng, it, depth, has_host) for it in SYMBOL.findall(rule)))
