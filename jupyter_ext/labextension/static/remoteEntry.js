// jupyterlab-lsp hides the diagnostics in the body of every cell magic. This exempts `%%tirx`,
// whose body is Python. It is a prebuilt extension written out by hand, so installing needs no Node.
(() => {
  const LSP = "@jupyter-lsp/jupyterlab-lsp";
  let shared;

  async function plugins() {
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
      const all = await plugins();
      return () => ({ __esModule: true, default: all });
    },
  };
})();
