import unittest

from colab_mcp_agent.kernel.widgets import Widgets


def opened(**models):
    widgets = Widgets()
    for name, state in models.items():
        content = {"comm_id": name, "target_name": "jupyter.widget", "data": {"state": state}}
        widgets.take({"header": {"msg_type": "comm_open"}, "content": content, "buffers": []})
    return widgets


class WidgetsTest(unittest.TestCase):
    def test_controls_read_as_their_values_but_a_password_does_not(self):
        widgets = opened(
            box={"_model_name": "VBoxModel", "children": ["IPY_MODEL_" + it for it in "abc"]},
            a={"_model_name": "IntSliderModel", "description": "n", "value": 3},
            b={"_model_name": "DropdownModel", "index": 1, "_options_labels": ["x", "y"]},
            c={"_model_name": "PasswordModel", "value": "hunter2"},
        )
        self.assertEqual(widgets.text("box"), "n [IntSlider: 3]\n[Dropdown: y]\n[Password]")

    def test_a_model_that_an_earlier_run_saved_is_saved_again_when_it_is_shown(self):
        widgets = opened(a={"layout": "IPY_MODEL_b"}, b={}, unrelated={})
        widgets.take_changed()
        widgets.show("a")
        self.assertEqual(list(widgets.take_changed()), ["a", "b"])

    def test_nonsense_shows_nothing_and_breaks_nothing(self):
        widgets = opened(
            loop={"_model_name": "HBoxModel", "children": ["IPY_MODEL_loop"]},
            bar={"_model_name": "IntProgressModel", "value": "x", "min": 0, "max": 1},
            bare=7,
        )
        for model in ("loop", "bar", "bare", "absent"):
            widgets.show(model)
            self.assertEqual(widgets.text(model), "")
