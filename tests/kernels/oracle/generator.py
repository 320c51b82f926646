"""Seeded random expressions, templates and scopes: mostly well typed, with some of everything."""

import random
import re
import shlex

from wgfarm_kernels.dialect import retag

NUMBERS = shlex.split(
    "0 1 2 3 4 7 16 255 -1 -3 -0 007 0.5 2.0 -1.5 0.1 0.0 0.00001 0.0000001 65535 4294967296 "
    "9007199254740991 9007199254740993 1000000000000000000000 1000000000000000000000.0 "
    "340282346638528859811704183484516925440"
)
STRINGS = [
    *["''", "'a'", "'f16'", "'B'", "'1'", "'2.5'", "'0x10'", "'1e3'"],
    *["'-7px'", "'a,b,,c'", "'k'", "'values'", "'length'", "'é'", "'}}'", "'%}'"],
    *["' 12 '", '"two words_x"', "'a\\nb\\n\\nc'", '"q\\"\\\\"', "'x' 'y'", "'Infinity'"],
]
TESTS = shlex.split(
    "defined undefined none boolean true false number integer string mapping sequence iterable callable "
    "odd even lower upper eq nonsense"
)
# In a form, $n is a number, $i a small integer, $b a boolean, $s a string, $l a list, $o an object,
# $r a list of objects, $t a test's name, $v a variable and $a anything.
LEAVES = {
    "n": [*NUMBERS, "n", "x", "tunables.X", "tunables['Y']", "attrs.alpha", "env.device.limits.most"],
    "i": ["0", "1", "2", "3", "-1", "-2", "5", "n", "tunables.X", "ranks.A"],
    "b": [
        "true",
        "false",
        "True",
        "flag",
        "device.features.has('subgroups')",
        "env.device.features.has('f')",
    ],
    "s": [*STRINGS, "s", "attrs.mode"],
    "l": ["[]", "shapes.A", "shapes.B", "words", "[1, 2.0, 'a']", "attrs.value.values", "[3, 1, 2, 1,]"],
    "o": ["{}", "attrs", "tunables", "shapes", "attrs.value", "{'b': 1, 'A': 2.5, '1': 0}"],
    "r": ["rows_", "[{'k': 2, 'w': 'a'}, {'k': 1, 'w': 'B'}, {'k': 0}]"],
    "a": ["none", "None", "attrs.missing", "attrs.missing.deeper", "shapes.C", "shapes[s]", "tunables[key]"],
    "t": TESTS,
    "v": ["n", "x", "s", "flag", "words", "tunables"],
}
FORMS = {
    "n": (
        "$n + $n; $n - $n; $n * $n; $n / $n; $n // $n; $n % $n; $n-$i; $n+$i; ($i ** 2); (2 ** $i); "
        "(0 ** $i); (-2 ** 3 ** 2); (2.0 ** $b); - $n; -$n; +$b; $n | int; $n | float; $n | abs; "
        "$n | int(); $s | int; $s | float; $s | int(7); $s | float(default=1); $b | int; $b | float; "
        "$l | length; $s | length; $o | length; $l.length; $s.length; $n if $a else $n; $a | default($n); "
        "$i; $i; $i * $i + $i"
    ),
    "i": ("$i + $i; $i - $i; $i * $i; $i % $i; $i // $i; ($i / 2) | int"),
    "b": (
        "$n < $n; $n <= $n; $n > $n; $n >= $n; $a == $a; $a != $a; $s == $n; $l == $l; $o == $o; $l == $s; "
        "$n < $n == $b; not $a; not not $a; $b and $b; $b or $b; $a in $l; $a not in $l; $s in $s; "
        "$s in $o; $a in $a; $a is $t; $a is not $t; $i is odd; $i is even; $s.startswith($s); "
        "$s.endswith(($s, $s)); $s in device.features; $b | bool; device.features.has($s)"
    ),
    "s": (
        "$s ~ $a; $a ~ $a; $s + $a; $n + $s; $n + $n ~ $s; $n | string; $l | string; $b | string; "
        "$a | tojson; $a | tojson(indent=$i); $o | tojson(sort_keys=true, ensure_ascii=$b); "
        "$l | tojson(separators=($s, $s)); $l | join; $l | join($s); $s | join(separator=$s); $s | upper; "
        "$s | lower; $s | title; $s | capitalize; $s | trim; $s | indent; $s | indent($i, $a, blank=$a); "
        "$s | replace($s, $s); $s.replace($s, $s, $i); $s | replace($s, $s, count=$i); $s.upper(); "
        "$s.title(); $s.strip('a'); $s.lstrip(); $s.rstrip(); $s[$i:]; $s[::$i]; $s[$i]"
    ),
    "l": (
        "[$a, $a]; [$n, $n, $n]; [$s, $s, $s]; ($a, $a); $l + $l; $l[$i:]; $l[:$i]; $l[$i:$i]; "
        "$l[$i:$i:$i]; $l[::-1]; $l | reverse; $l | sort; $l | sort(reverse=$b); $l | sort($b, $b); "
        "$l | unique; $l | list; $s.split(); $s.split($s); $s.split($s, $i); $s.split(none, $i); "
        "$o.keys(); $o.values(); $o | items; $o | dictsort; $o.dictsort($b, by='value'); "
        "$o | dictsort(reverse=$b); $r; $r | map(attribute='k'); $r | map(attribute='w.0', default=$a)"
    ),
    "o": ("{$s: $a}; {'k': $a, $s: {'j': $n}}; $o if $b else $o"),
    "r": (
        "$r | selectattr('k'); $r | rejectattr('w', 'eq', 'a'); $r | selectattr('k', 'odd'); "
        "$r | sort(attribute='k'); $r + [$o]; $r | selectattr($s)"
    ),
    "a": (
        "$n; $n; $s; $b; $l; $o; $v; $a and $a; $a or $a; $a if $a; $a if $a else $a if $a else $a; "
        "$l[$i]; $l.0; $l[$n]; $o[$s]; $o.k; $a.k; $o.get($s); $o.get($s, $a); $o | get(*[$s, $a]); "
        "($l + [$a]) | last; ([$a] + $l) | first; $a | default($a, $b); $a | default(); "
        "$a | default($a, **{'boolean': $b}); $a | safe"
    ),
}
# Statements also have $B a body, $T text, $V a variable to assign and $J a jump. The brackets get random
# whitespace control. `inside` keeps macros from calling themselves.
STATEMENTS = (
    "<<$a>>; <<$n>>; <<$v>>; <<$v>>; $T; $T; $T; {# $T #}; {#- note -#}; <% set $V = $a %>; "
    "<% set n = $n %>; <% set x = x + 1 %><<x>>; <% set x, s = $n, $s %>; <% set s %>$B<% endset %>; "
    "<% if $a %>$B<% endif %>; <% if $b %>$B<% elif $a %>$B<% else %>$B<% endif %>; "
    "<% if $b %><% set $V = $n %><% else %><% set $V = $n %><% endif %>; <% for $V in $l %>$B<% endfor %>; "
    "<% for n in range($i % 4) %>$B$J$B<% else %>$B<% endfor %>; "
    "<% for x in range($i % 4, 2.5, 0.75) if $b %><<loop.index>><<loop.last>>$B<% endfor %>; "
    "<% for s, x in $o.items() %><<loop>>$B<% endfor %>; <% for s in $o %>$J<<loop.previtem>><% endfor %>; "
    "<% macro m(n, s=$s, inside=true) %>$B<% endmacro %><<m($n)>>; "
    "<<m($n, s=$s) if m is defined and not inside>>; <<shared()>>; "
    "<% macro v(x) %><<varargs>><<kwargs>>$B<% endmacro %><<v($n, $a, k=$a)>>; "
    "<% call(n) around($n) %>$B<% endcall %>; <% filter upper %>$B<% endfilter %>; "
    "<% filter indent(2) %>$B<% endfilter %>; <% set ns.k = $a %>; <<ns.k>>; <<namespace($o, j=$n)>>; "
    "<% macro kept(inside=true) %>$B<% endmacro %><% set ns.f = kept %>; <<ns.f() if ns.f and not inside>>"
)
PRELUDE = (
    "{% set ns = namespace(k=0) %}{% macro shared() %}{{ n }}{{ loop.index0 }}{{ tunables.X }}{% endmacro %}"
    "{% macro around(x) %}({{ caller(x) }}){% endmacro %}"
)
TEXTS = ["a", " ", "\n", "\n\n", "  \n\t", "\r\n", "let v = {", " }\n", "-}\n", "\n  {-", "\xa0", "\x1f", "é"]
JUMPS = ["", "", "<% if $b %><% break %><% endif %>", "<% if $b %><% continue %><% endif %>"]
DEBRIS = [
    *"()[]{},:.|=*-+~'\"\\ \né",
    *shlex.split("** {{ }} {% %} {# #} {%+ if else not in is for 1e3 0x1f 1_0 .5 () recursive true"),
    *[""] * 3,
]


class Generator:
    def __init__(self, seed):
        self.random = random.Random(seed)

    def expression(self, sort="a", depth=3):
        choice, chance = self.random.choice, self.random.random
        if sort in FORMS and chance() < 0.02:
            sort = "a"
        if sort not in FORMS or depth <= 0 or chance() < 0.15:
            return choice(LEAVES[choice("nsbloa") if sort == "a" else sort])
        text = self.fill(choice(FORMS[sort].split("; ")), depth - 1)
        return f"({text})" if chance() < 0.7 else text

    def fill(self, form, depth):
        return re.sub(r"\$([a-z])", lambda hole: self.expression(hole[1], depth), form)

    def block(self, depth):
        choice = self.random.choice
        forms = STATEMENTS.split("; ") if depth > 0 else ["<<$v>>", "$T", "<% set $V = $n %>"]
        text = "".join(choice(forms) + choice(["", "$T"]) for _ in range(self.random.randint(1, 3)))
        text = self.fill(re.sub(r"\$J", lambda _: choice(JUMPS), text), self.random.randint(0, 1))
        parts = {
            "<<": lambda: choice(["{{ ", "{{ ", "{{- "]),
            ">>": lambda: choice([" }}", " }}", " -}}"]),
            "<%": lambda: choice(["{%", "{%", "{%-", "\n  {%"]),
            "%>": lambda: choice(["%}", "%}\n", "-%}"]),
            "$T": lambda: choice(TEXTS) + " " * self.random.randint(0, 1),
            "$V": lambda: choice(LEAVES["v"]),
            "$B": lambda: self.block(depth - 1),
        }
        return re.sub("|".join(map(re.escape, parts)), lambda part: parts[part[0]](), text)

    def scope(self):
        choice = self.random.choice
        shape = [choice([1, 2, 3, 8]) for _ in range(choice([0, 1, 3, 4]))]
        device = {
            "features": frozenset(self.random.sample(["subgroups", "shader-f16", "f", "a"], 2)),
            "limits": {"most": choice([256, 1024])},
        }
        scope = retag(
            {
                "n": choice([0, 1, 2, 5]),
                "x": choice([0.25, 3.0, -2, 1e-7]),
                "s": choice(["A", "B", "", "mixed Case"]),
                "key": choice("XYZ"),
                "flag": choice([True, False]),
                "words": choice([["b", "A", "a"], ["z"]]),
                "rows_": [{"k": choice([1, 4]), "w": ["p"]}, {"k": 3, "w": "a"}],
                "ranks": {"A": len(shape)},
                "tunables": {"X": choice([1, 2, 4]), "Y": choice([8, 64])},
                "attrs": {"alpha": choice([1.0, 0.1]), "mode": choice("ab"), "value": {"values": [1, 2.5]}},
            }
        )
        # Shared on purpose: in JavaScript these are different lists and objects.
        return scope | {"shapes": {"A": shape, "B": shape}, "device": device, "env": {"device": device}}

    def question(self):
        if self.random.random() < 0.6:
            return {"kind": "expression", "source": self.expression(), "scope": self.scope()}
        return {"kind": "template", "source": PRELUDE + self.block(2), "scope": self.scope()}

    def damaged(self):
        """A question with one token dropped, replaced or added."""
        question = self.question()
        start = len(PRELUDE) if question["kind"] == "template" else 0
        tokens = re.findall(r"\w+|\s+|.", question["source"][start:])
        at = self.random.randrange(len(tokens))
        tokens[at : at + self.random.randint(0, 1)] = [self.random.choice(DEBRIS)]
        return question | {"source": question["source"][:start] + "".join(tokens)}
