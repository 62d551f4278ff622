const errors = (names) => Object.fromEntries(names.split(/\s+/).map((name) => [name, "error"]));

const markup = ["innerHTML", "outerHTML", "insertAdjacentHTML", "setHTMLUnsafe", "createContextualFragment", "srcdoc"];

export default [
  {
    rules: {
      ...errors(`array-callback-return consistent-return constructor-super eqeqeq no-async-promise-executor
        no-case-declarations no-cond-assign no-console no-constant-binary-expression no-constant-condition no-debugger
        no-dupe-else-if no-duplicate-case no-duplicate-imports no-empty no-eval no-fallthrough no-implied-eval
        no-invalid-regexp no-irregular-whitespace no-new-func no-redeclare no-script-url no-self-assign no-self-compare
        no-shadow no-template-curly-in-string no-throw-literal no-unreachable no-unsafe-finally
        no-unsafe-optional-chaining no-unused-private-class-members no-unused-vars no-useless-assignment
        no-useless-escape no-var object-shorthand prefer-const use-isnan valid-typeof`),
      "max-lines": ["error", 500],
      "no-restricted-properties": [
        "error",
        ...markup.map((property) => ({ property, message: "Build nodes, so that text stays text." })),
      ],
    },
  },
];
