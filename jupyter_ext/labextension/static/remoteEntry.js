// A prebuilt extension written out by hand, so that installing needs no Node.
(() => {
  const LSP = "@jupyter-lsp/jupyterlab-lsp";
  let shared;

  // An explorer or a debugger in an output asks the kernel of its own notebook, over a comm.
  function carryQuestions(app) {
    document.addEventListener("tirx-ask", ({ target, detail }) => {
      const home = [...app.shell.widgets("main")].find((each) => each.node.contains(target));
      const kernel = home?.sessionContext?.session?.kernel;
      if (!kernel) return;
      detail.answer = new Promise((resolve) => {
        const comm = kernel.createComm("tirx");
        comm.onMsg = (message) => resolve(message.content.data);
        const { channel, question } = detail;
        const giveUp = () => resolve(null);
        comm.open({ channel, question }).done.then(giveUp, giveUp);
      });
    });
  }

  // jupyterlab-lsp hides the diagnostics in the body of every cell magic. This exempts `%%tirx`,
  // whose body is Python.
  async function cellPlugins() {
    const [provider] = Object.values(shared[LSP] ?? {});
    if (!provider) return [];
    const { ILSPCodeOverridesManager } = (await provider.get())();
    const activate = async (app, overrides) => {
      await app.activatePlugin(`${LSP}:ipython`); // which registers the patterns
      for (const each of overrides.registry.python?.cell ?? []) {
        each.pattern = `(?!^%%tirx\\s)${each.pattern}`;
      }
    };
    const requires = [ILSPCodeOverridesManager];
    return [{ id: "tirx-studio:cells", autoStart: true, requires, activate }];
  }

  (window._JUPYTERLAB ??= {})["tirx-studio"] = {
    init: (scope) => void (shared = scope),
    get: async () => {
      const questions = { id: "tirx-studio:questions", autoStart: true, activate: carryQuestions };
      const all = [questions, ...(await cellPlugins())];
      return () => ({ __esModule: true, default: all });
    },
  };
})();
