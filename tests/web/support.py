"""Runs that the pages' tests look at, and a reader of pages that needs no browser."""

from html.parser import HTMLParser

from tests.support import record

HOSTILE = (
    '</pre></textarea><script>document.title="hacked"</script><img src="/stolen" onerror="document.title=1">{{7*7}}\'"'
)


def talk(answer, question="What is in /etc?"):
    call = {"id": "c", "type": "function", "function": {"name": "ls", "arguments": '{"path": "/etc"}'}}
    return [
        {"role": "user", "content": question},
        {"role": "assistant", "content": "", "reasoning_content": "A listing will tell.", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c", "content": "hosts\npasswd"},
        {"role": "assistant", "content": answer},
    ]


def rollouts(count, crashed=(), error="sandbox sb-{n}x is gone", **fields):
    """Groups of four with contrast, ten to a step."""
    made = []
    for n in range(count):
        each = record(n % 2, task=f"task-{n // 4}", trajectory_id=f"r{n}", step=n // 40, output_tokens=100 + n)
        each["messages"] = talk(f"private answer {n}.")
        if n in crashed:
            each |= {"termination_reason": "ERROR", "reward": None, "error": error.format(n=n)}
        made.append(each | fields)
    return made


def hostile_rollouts():
    fields = {"run_id": HOSTILE, "environment": HOSTILE, "task_id": HOSTILE, "messages": talk(HOSTILE, HOSTILE)}
    made = rollouts(40, crashed=range(10, 40), **fields)
    odd = "\x00\u202e" + "x" * 3000
    return [each | {"trajectory_id": f"{HOSTILE}{n}{odd}", "error": HOSTILE + odd} for n, each in enumerate(made)]


class Page(HTMLParser):
    """The text of a page's main part, and the attributes of its elements by tag."""

    def __init__(self, html):
        super().__init__()
        self.html = html
        self.reloads = 'http-equiv="refresh"' in html
        self.text = ""
        self.elements = []
        self.feed(html.partition("<main>")[2])
        self.text = " ".join(self.text.split())

    def handle_starttag(self, tag, attributes):
        self.elements.append({"tag": tag, **dict(attributes)})
        self.text += " "

    def handle_data(self, data):
        self.text += data

    def find(self, tag=None, style=None):
        return [
            element
            for element in self.elements
            if tag in (None, element["tag"]) and style in (None, *element.get("class", "").split())
        ]

    @property
    def total(self):
        """The number of records that a list says it has."""
        return int(self.text.split()[0].replace(",", ""))
