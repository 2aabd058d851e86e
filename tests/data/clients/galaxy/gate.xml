<tool id="gate" name="gate" version="1" profile="24.0">
  <command detect_errors="exit_code"><![CDATA[
    echo "\$(id -un) slots=\$GALAXY_SLOTS mem=\$GALAXY_MEMORY_MB" > '$out';
    until test -e '$gate'; do sleep 1; done;
    exit $status
  ]]></command>
  <inputs>
    <param name="gate" type="text"/>
    <param name="status" type="integer" value="0"/>
  </inputs>
  <outputs><data name="out" format="txt"/></outputs>
</tool>
